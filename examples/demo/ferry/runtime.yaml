runtime:
  # Progress commits with the rows, so each arrives exactly once.
  state: {backend: postgres, connection: warehouse}
  # A bad document is rejected whole, and the run goes on.
  on_error: dead_letter
