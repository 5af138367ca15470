# Each example is one file, built against the public headers alone.
