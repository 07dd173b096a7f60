site_name: catlass_py
site_description: Compose, check and run CATLASS matmul kernels on a laptop
docs_dir: build/manual # `make docs` gathers the pages there.
site_dir: build/site
use_directory_urls: false # The pages open from disk, with no server.

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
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
  - API:
      - catlass_py: api/catlass_py.md
      - blocks: api/catlass_py.blocks.md
      - broadcast: api/catlass_py.broadcast.md
      - collective: api/catlass_py.collective.md
      - cpp: api/catlass_py.cpp.md
      - device: api/catlass_py.device.md
      - device.vec: api/catlass_py.device.vec.md
      - epilogue: api/catlass_py.epilogue.md
      - epilogue.fn: api/catlass_py.epilogue.fn.md
      - epilogue.ops: api/catlass_py.epilogue.ops.md
      - errors: api/catlass_py.errors.md
      - scheduler: api/catlass_py.scheduler.md
      - testing: api/catlass_py.testing.md
      - testing.strategies: api/catlass_py.testing.strategies.md
      - tla: api/catlass_py.tla.md
      - tuning: api/catlass_py.tuning.md
