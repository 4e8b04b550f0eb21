site_name: changewise
use_directory_urls: false   # so that site/index.html also opens as a file
hooks: [docs/reference.py]
watch: [src]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false   # nothing is loaded from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - data.md
      - training.md
      - evaluation.md
      - sweeps.md
      - predicting.md
      - more-data.md
      - many-devices.md
      - extending.md
  - Background:
      - results.md
      - architecture.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/datasets.md
      - reference/models.md
      - reference/python.md
      - reference/reading.md
      - reference/scores.md
      - reference/files.md
      - reference/methods.md
