# Hidden layers of 128 neurons, with a learning rate that falls with their number.
data: fashion-mnist
model: {kind: mlp, hidden: [128], repeat: 20}
recipe: {learning_rate: 3e-4, epochs: 3}
inits: [relu, variance_preserving, operating_point]
seeds: [0, 1, 2]
training: [ex_situ]
chips: [ideal]
cases:
  - name: 20-layers
  - name: 50-layers
    model: {kind: mlp, hidden: [128], repeat: 50}
    recipe: {learning_rate: 1e-4, epochs: 3}
  - name: 100-layers
    model: {kind: mlp, hidden: [128], repeat: 100}
    recipe: {learning_rate: 5e-5, epochs: 3}
