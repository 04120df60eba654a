site_name: offload
site_description: Run NumPy functions on a GPU, with decorators that read like Intel's offload pragmas

theme:
  name: readthedocs

nav:
  - Tutorial: index.md
  - Guide:
      - Clauses: clauses.md
      - Bodies: bodies.md
      - NumPy on a GPU: numpy.md
      - The compiler: compiler.md
      - Signals: signals.md
      - Memory: memory.md
      - Pipelines and replay: pipelines.md
      - Scaling out: scaling.md
      - Other libraries: libraries.md
      - Checking: checking.md
      - Tracing: tracing.md
  - Existing code:
      - Building with offload cc: cc.md
      - Porting: porting.md
      - Diagnostics: diagnostics.md
      - C bodies: c-bodies.md
      - From OpenMP, OpenACC or pyMIC: equivalents.md
  - Reference:
      - Settings: settings.md
      - Errors: errors.md
      - Limits: limits.md
      - Performance: performance.md
      - API: api.md
      - Architecture: architecture.md
      - Inside the compiler: compiler-internals.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
