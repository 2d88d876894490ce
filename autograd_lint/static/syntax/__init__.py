"""The bridge from the `ast` index to libcst: parsing single definitions, and positions in the resulting trees."""
