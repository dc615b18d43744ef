# @package _global_
# Stage 2: audio, text and pairs, from the weights of stage 1.

defaults:
  - shared
  - hydra/job_logging: stdout

task:
  train_stage: 2
  mix_ratio: "1:2:4"  # without the quotes, YAML reads a number in base 60

checkpoint:
  save_dir: stage2
  finetune_from_model: stage1/checkpoint_best.pt

dataset:
  batch_size: 16

optimization:
  lr: [0.001]
  max_update: 1000
