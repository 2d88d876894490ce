"""What a Triton kernel reads, writes and assumes of each argument. Triton is another language, so `ast` will do."""
