site_name: catlass_py
site_description: Compose, check and run CATLASS matmul kernels on a laptop
site_dir: build/site
strict: true
use_directory_urls: false # The pages open from disk, with no server.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/
hooks: [docs/hooks/api_reference.py, docs/hooks/linked_sources.py]
exclude_docs: /hooks/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search

nav:
  - Start:
      - index.md
      - tutorial.md
      - limits.md
  - Guides:
      - Write an epilogue: [fuse.md, torch.md, rows.md, recipes.md, visitors.md]
      - Run it: [gemm.md, operands.md]
      - Export and test it: [export.md, device-test.md, testing.md]
      - Schedule it: [schedulers.md, tuning.md, profiles.md]
      - Add your own parts: [new-op.md, new-node.md, new-scheduler.md]
      - Other kinds of kernel: [tla.md, broadcast.md, collectives.md]
  - Reference:
      - command-line.md
      - numerics.md
      - instructions.md
      - catlass.md
      - performance.md
      - cpus.md
      - compatibility.md
      - architecture.md
