"""Text about change, with no network and no torch.

- What is true, and what a text says: `facts` of a mask, `claims` of a text, and its `writing`.
- Text by rule: `rules`, `mask_questions` and `answers`, in the wordings of `phrases`.
- Text augmentation: `directions` with `senses`, `paraphrases` and `premises`.
- A user's question: whether it is within a model's `scope`, or asks for one of the `measures`.
"""
