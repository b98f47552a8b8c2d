description: >-
  The mrr4 chip on three instruments. As written, `photonsim serve --chip mrr4` plays all three,
  so every reading is simulated. For a real bench, change the resources, the commands and the limits.

instruments:
  heaters: # takes one channel at a time, in ASCII
    resource: TCPIP::127.0.0.1::5025::SOCKET
    identity: photonsim
  bias: # takes a list, in ASCII
    resource: TCPIP::127.0.0.1::5025::SOCKET
    identity: photonsim
  transceiver: # takes and returns binary blocks
    resource: TCPIP::127.0.0.1::5025::SOCKET
    identity: photonsim
    timeout_s: 30

limits:
  controls: [0, 1] # a heater's current over that at the chip's bank.heater.max_power_mw
  bias_v: [-4, 4]
  drive_v: [-4, 4]
  full_scale_a: [1.0e-6, 0.02]
  wavelengths_nm: [1540, 1560]

safe:
  controls: 0
  bias_v: 0
  drive_v: 0

at_once:
  symbols: 8192
  wavelengths: 1000

operations:
  on_open:
    - { instrument: transceiver, write: "FORM REAL,32" }
    - { instrument: transceiver, write: "FORM:BORD SWAP" }
  set_controls:
    # A current source with 5 mA at full power would have "SOUR{channel}:CURR {value}" and scale: 0.005.
    - { instrument: heaters, write: "CONT{channel} {value}", decimals: 6 }
    - { instrument: heaters, query: "*OPC?" }
    - wait_s: 0.001
  set_bias:
    - { instrument: bias, write: "BIAS:DATA {values}", decimals: 4 }
  set_gain:
    - { instrument: transceiver, write: "SENS:RANG {value}" }
  send:
    - { instrument: transceiver, read: "MEAS:SYMB? {values}", format: float32, byte_order: little }
  sweep:
    - { instrument: transceiver, read: "MEAS:SWE? {values}", format: float32, byte_order: little }
