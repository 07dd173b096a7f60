"""C++ on the host: the stand-in of AscendC and CATLASS, and the compiler that builds against it."""
