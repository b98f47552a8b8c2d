# Every way of training on one uncalibrated chip, with its cost and the angle of its gradient.
data: digits
model: {kind: mlp, hidden: [32]}
recipe: {learning_rate: 0.01, schedule: cosine, batch_size: 64, steps: 300}
inits: [operating_point]
training: [ex_situ, aware_twin, aware_dies, spsa, dfa, in_situ_chip, in_situ]
methods:
  spsa:
    recipe: {learning_rate: 0.003, schedule: cosine, batch_size: 64, steps: 3000}
angles: true
seeds: [0, 1, 2, 3]
chips:
  - name: uncalibrated
    extends: bank16
    bank: {offset_spread: 0.2}
    calibration: {enabled: false}
