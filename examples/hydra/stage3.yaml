# @package _global_
# Stage 3: pairs and text, from the weights of stage 2.

defaults:
  - shared
  - hydra/job_logging: stdout

task:
  train_stage: 3
  mix_ratio: "2:1:0"
  eval_wer: true

checkpoint:
  save_dir: stage3
  finetune_from_model: stage2/checkpoint_best.pt
  best_checkpoint_metric: wer

dataset:
  batch_size: 16

optimization:
  lr: [0.001]
  max_update: 1000
