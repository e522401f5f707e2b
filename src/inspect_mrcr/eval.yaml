title: "MRCR: multi-round co-reference resolution"
description: >-
  A long chat holds 2, 4 or 8 look-alike writings. The model must return the one that is asked for,
  behind a prefix, and is scored by difflib's ratio in bins of length up to a million tokens.
arxiv: https://arxiv.org/abs/2409.12640
group: Reasoning
contributors: [inspect-mrcr]
tasks:
  - name: mrcr
  - name: mrcr_2needle
  - name: mrcr_4needle
  - name: mrcr_8needle
  - name: deepmind_mrcr_v2
