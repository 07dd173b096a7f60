// Comes first in every program that runs a user's code. It limits what that code can take, and
// keeps the answers so far when it crashes. Answers have their own file, since users print too.
#pragma once
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace Child {

inline FILE* answers;
inline void (*lastWords)();  // May add to the answers where the code was.

inline void Stop(int number) {
    if (lastWords) lastWords();
    fflush(answers);
    raise(number);
}

inline void Limit(decltype(RLIMIT_AS) resource, rlim_t most) {
    rlimit limit{most, most};
    setrlimit(resource, &limit);
}

// Runs before the constructors of the user's globals.
[[gnu::constructor(101)]] static void Start() {
    answers = fopen("answers", "wb");
    Limit(RLIMIT_CORE, 0);
    Limit(RLIMIT_AS, atoll(getenv("CHILD_MEMORY")));
    Limit(RLIMIT_FSIZE, atoll(getenv("CHILD_OUTPUT")));

    static char spare[1 << 16];  // Endless recursion leaves no stack for a handler.
    stack_t stack{};
    stack.ss_sp = spare;
    stack.ss_size = sizeof spare;
    sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_handler = Stop;
    action.sa_flags = SA_ONSTACK | SA_RESETHAND | SA_NODEFER;
    int const fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGALRM, SIGXFSZ};
    for (int number : fatal) sigaction(number, &action, nullptr);
    alarm(atoi(getenv("CHILD_SECONDS")));
}

struct Place {
    char const* file;
    uint32_t line;
};

}  // namespace Child

// The compiler calls this before a division by zero, which not every processor would trap.
extern "C" void __ubsan_handle_divrem_overflow(void* place, void*, void*) {
    auto at = static_cast<Child::Place*>(place);
    fprintf(stderr, "\nat %s:%u\n", at->file, at->line);
    raise(SIGFPE);
}
