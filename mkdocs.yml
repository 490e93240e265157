site_name: lropt_dsl
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
nav:
  - Start: index.md
  - tutorials.md
  - Modelling: [rules.md, sets.md, data.md, distributional.md]
  - Learning: [training.md, guarantees.md, conformal.md]
  - Using the result: [evaluation.md, regions.md, plots.md, saving.md]
  - Benchmarks:
      - benchmarks/speed.md
      - benchmarks/learning.md
      - benchmarks/lropt.md
      - benchmarks/conformal.md
  - Reference: [api.md, errors.md, migrating.md, architecture.md]
