paper: >-
  Passalis, Mourgias-Alexandris, Tsakyridis, Pleros and Tefas, "Variance Preserving Initialization for
  Training Deep Neuromorphic Photonic Networks with Sinusoidal Activations", Figure 2. It finds that its rule converges
  faster than Xavier's with both distributions. Its text names no network, data or length for this figure;
  those here are our choice.
data: mnist
model: {kind: cnn4}
recipe: {optimizer: sgd, learning_rate: 0.1, momentum: 0.9, steps: 50, checkpoints: 5}
inits: [xavier, variance_preserving]
seeds: [0, 1, 2]
training: [ex_situ]
chips: [ideal]
cases:
  - {name: uniform, distribution: uniform}
  - {name: normal, distribution: normal}
