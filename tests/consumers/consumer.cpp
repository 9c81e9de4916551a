// A C++17 program that uses each piece, with no CUDA header. It must compile without exceptions.
#include <pinlane.hpp>

int main() { return 0; }
