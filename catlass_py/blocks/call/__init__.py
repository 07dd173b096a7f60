"""Taking a call: its options, its operands, and the arguments of its epilogue."""
