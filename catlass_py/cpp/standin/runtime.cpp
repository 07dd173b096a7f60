// The stand-in's one source: compile it beside an export, and link with threads. It is the same
// for every chip, and in one piece, so that the standard headers are read once.
#include "runtime/copies.cpp"
#include "runtime/cores.cpp"
#include "runtime/cube.cpp"
#include "runtime/flags.cpp"
#include "runtime/host.cpp"
#include "runtime/memory.cpp"
#include "runtime/numbers.cpp"
#include "runtime/vector.cpp"
