paper: >-
  Bacellar, Goldstein, Ferreira, Santiago, Lima and França, "Fast Deep Neural Networks Convergence using a
  Weightless Neural Model", Figure 2. From 100 samples it reports nearly 60% accuracy at the start, up to 5.5
  times that of Xavier and He, and a loss 15 times lower; the three curves meet after about 50 steps. Its text
  gives no learning rates or batch size; those here are our choice.
data: cifar-10
backbone: inception_v3.tv_in1k
model: {kind: linear}
recipe: {optimizer: adam, learning_rate: 1e-3, batch_size: 32, steps: 100, checkpoints: 100}
inits: [xavier, he, wisard_paper, wisard]
seeds: [0, 1, 2, 3, 4]
target_error_pct: 25
training: [ex_situ]
chips: [ideal]
cases:
  - name: adam
    published: &start
      wisard_paper: {initial_error_pct: 40}
  - name: adadelta
    recipe: {optimizer: adadelta, learning_rate: 1, batch_size: 32, steps: 100, checkpoints: 100}
    published: *start
  - name: sgd
    recipe: {optimizer: sgd, learning_rate: 0.01, batch_size: 32, steps: 100, checkpoints: 100}
    published: *start
