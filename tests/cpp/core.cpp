// pinlane/core.hpp: errors, the handler, handles, streams and callbacks. Needs no driver.
#undef NDEBUG
#include <cassert>
#include <pinlane.hpp>

namespace {

namespace detail = pinlane::detail;

/// The message of the `Exception` that `body` throws; "" if it throws none.
template <class Exception, class Body>
std::string thrown_by(Body body) {
    try {
        body();
    } catch (const Exception &exception) {
        return exception.what();
    }
    return "";
}

void only_failures_to_allocate_throw_bad_alloc() {
    assert(thrown_by<std::bad_alloc>([] { detail::fail(PINLANE_ERROR_LIMIT, "a"); }) == "a");
    assert(thrown_by<std::bad_alloc>([] { detail::fail(PINLANE_ERROR_TIMEOUT, "b", true); }) ==
           "b");
    assert(thrown_by<pinlane::error>([] { detail::fail(PINLANE_ERROR_TIMEOUT, "c"); }) == "c");
    assert(thrown_by<std::bad_alloc>([] { detail::bytes_of<double>(SIZE_MAX / 4); }) != "");
}

void a_handler_throws_its_own_type_until_it_is_removed() {
    const auto failing = [] { detail::fail(PINLANE_ERROR_DRIVER, "cause"); };
    pinlane::set_error_handler(
        [](pinlane_status, const char *why) { throw std::range_error(why); });
    assert(thrown_by<std::range_error>(failing) == "cause");
    pinlane::set_error_handler(nullptr);
    assert(thrown_by<pinlane::error>(failing) == "cause");
}

void an_exception_in_a_callback_reaches_the_caller_once() {
    detail::callback_guard guard;
    const pinlane_status status = guard.run([] { throw std::range_error("inner"); });
    assert(status == PINLANE_ERROR_CALLBACK);
    assert(thrown_by<std::range_error>([&] { guard.check(status); }) == "inner");
    guard.check(guard.run([] {}));
}

pinlane_status count_destruction(int *count) { return ++*count; }

void a_moved_handle_is_destroyed_once() {
    int destructions = 0;
    {
        detail::handle<int, count_destruction> first(&destructions);
        const auto second = std::move(first);
    }
    assert(destructions == 1);
}

void text_of_any_length_arrives_whole() {
    for (const std::string &text : {std::string(), std::string(5000, 'x')}) {
        const auto call = [&](char *buffer, std::size_t capacity, std::size_t *length) {
            *length = static_cast<std::size_t>(std::snprintf(buffer, capacity, "%s", text.c_str()));
            return PINLANE_OK;
        };
        assert(detail::text_of(call) == text);
    }
}

}  // namespace

int main() {
    only_failures_to_allocate_throw_bad_alloc();
    a_handler_throws_its_own_type_until_it_is_removed();
    an_exception_in_a_callback_reaches_the_caller_once();
    a_moved_handle_is_destroyed_once();
    text_of_any_length_arrives_whole();
    assert(pinlane::stream_ref(nullptr).get() == nullptr);
}
