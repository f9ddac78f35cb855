"""The five experiments of Schulze Buschoff, Akata, Bethge and Schulz (2025), "Visual cognition in multimodal large
language models", Nature Machine Intelligence 7, 96-106, doi:10.1038/s42256-024-00963-y.

Asking: `towers`, `jenga`, `michotte`, `astronaut` and `help_or_hinder` each hold one experiment's images, prompts,
scales and true answers, as `trial`s. The prompts are ours: they ask what the study asked, on its scales. `prompts` has
other wordings, `data` downloads the authors' files, and `study` makes a study of it all.

Scoring: `tasks` reads the published answers, and `scores` applies the `statistics` and the `regression` to those or to
a run's. `tables` and `report` arrange the scores for reading.
"""
