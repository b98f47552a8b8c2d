description: A 4×4 silicon microring weight bank. Every figure is assumed; none was measured.
extends: mrr16

bank:
  inputs: 4
  outputs: 4
