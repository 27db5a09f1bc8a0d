site_name: tapec
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., runtime]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            preload_modules: [tapec_runtime]
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

not_in_nav: examples/
nav:
  - Home: index.md
  - installing.md
  - tutorial.md
  - Cookbook:
      - cookbook/standard-errors.md
      - cookbook/package.md
      - cookbook/numba.md
      - cookbook/ode.md
      - cookbook/sparse-solve.md
      - cookbook/posterior.md
      - cookbook/slow-gradient.md
      - cookbook/nan.md
      - cookbook/from-jax.md
      - cookbook/from-tensorflow.md
  - Guides:
      - derivatives.md
      - sparse.md
      - Whole programs: programs.md
      - optimising.md
      - scipy.md
      - solvers.md
      - pandas.md
      - custom-rules.md
      - tape.md
      - inspecting.md
      - export.md
  - Look up:
      - api.md
      - reference.md
      - promises.md
      - limits.md
      - functions.md
      - performance.md
      - changelog.md
  - Work on tapec:
      - architecture.md
      - native.md
      - testing.md
