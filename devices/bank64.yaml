description: A behavioral 64×64 weight bank. Every figure is assumed; none was measured.
extends: bank16

bank:
  inputs: 64
  outputs: 64
