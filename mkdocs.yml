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
  name: readthedocs
  highlightjs: false   # it would be loaded from another host
  navigation_depth: 3
extra_css: [style.css]

markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true}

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
