"""Users' own C++, compiled against the stand-in and run in a child process."""
