# Initializers against laser power, for four hidden layers trained in situ from scratch.
data: digits
model: {kind: mlp, hidden: [32], repeat: 4}
recipe: {learning_rate: 0.005, schedule: cosine, batch_size: 64, steps: 150, checkpoints: 5}
inits: [xavier, variance_preserving, operating_point]
training: [in_situ]
seeds: [0, 1, 2, 3, 4]
chips: [bank16]
sweep:
  laser.power_mw: [0.1, 0.3, 1, 10]
