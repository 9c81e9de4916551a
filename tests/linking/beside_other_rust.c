// Uses pinlane's static library and another Rust static library in one program.
#include <pinlane.h>

bool other_library_recovers(void);

int main(void) {
    void *buffer = NULL;
    if (pinlane_pinned_alloc(NULL, 4096, &buffer) != PINLANE_OK) return 1;
    if (!other_library_recovers()) return 2;
    return pinlane_pinned_free(buffer) == PINLANE_OK ? 0 : 3;
}
