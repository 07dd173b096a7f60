"""What a node means, as data that every back end reads: six forms, and their index maps."""
