# Ex situ against in situ, as an uncalibrated chip's cells stray further from its datasheet.
data: digits
model: {kind: mlp, hidden: [32, 32]}
recipe: {learning_rate: 0.01, schedule: cosine, batch_size: 64, steps: 200}
inits: [operating_point]
training: [ex_situ, aware_dies, in_situ]
seeds: [0, 1, 2, 3, 4]
chips:
  - name: uncalibrated
    extends: bank16
    calibration: {enabled: false}
sweep:
  bank.offset_spread: [0, 0.1, 0.2, 0.4]
