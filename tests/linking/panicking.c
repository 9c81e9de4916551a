// A panic gives a status and a message, and the next call works.
#include <pinlane.h>
#include <string.h>

pinlane_status pinlane_panic_if(bool wanted);

int main(void) {
    if (pinlane_panic_if(true) != PINLANE_ERROR_INTERNAL) return 1;
    if (!strstr(pinlane_last_error(), "on purpose")) return 2;
    return pinlane_panic_if(false);
}
