runtime:
  state: {backend: postgres, connection: new}
  # A document that can't be moved is kept as a dead letter, and the run goes on.
  on_error: dead_letter
  max_errors: 100000
