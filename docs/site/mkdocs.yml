# mkdocs build --strict -f docs/site/mkdocs.yml
site_name: coopml
docs_dir: ..
site_dir: ../../build/site
hooks: [hooks.py]
watch: [../../README.md, ../../CHANGELOG.md]
# The site then also opens from a folder, without a server.
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false  # It would come from another host.
  navigation_depth: 2
extra_css: [docs/site/style.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc:
      # The anchors that GitHub gives the same headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Paths are from the top of the repository: see hooks.py.
nav:
  - Start:
      - Overview: README.md
      - docs/install.md
      - docs/tutorial.md
      - docs/commands.md
      - docs/troubleshooting.md
  - Compute with arrays:
      - docs/arrays.md
      - docs/numpy.md
      - docs/linalg.md
      - docs/fft.md
      - docs/convolution.md
      - docs/gradients.md
      - docs/dask.md
  - Build and train networks:
      - docs/networks.md
      - docs/training.md
      - docs/banks.md
      - docs/transformers.md
      - docs/pytorch.md
  - Run pretrained models:
      - docs/llm.md
      - docs/onnx.md
      - docs/onnx-operators.md
  - Write kernels and render:
      - docs/kernels.md
      - docs/graphics.md
      - docs/textures.md
      - docs/radiance.md
  - Check speed and accuracy:
      - docs/performance.md
      - docs/benchmark.md
      - docs/numerics.md
  - Look up:
      - docs/limits.md
      - docs/files.md
      - CHANGELOG.md
  - API reference:
      - Modules: docs/reference.md
      - docs/reference/coopml.md
      - docs/reference/coopml.fft.md
      - docs/reference/coopml.linalg.md
      - docs/reference/coopml.random.md
      - docs/reference/coopml.nn.md
      - docs/reference/coopml.optim.md
      - docs/reference/coopml.storage.md
      - docs/reference/coopml.graphics.md
      - docs/reference/coopml.onnx.md
      - docs/reference/coopml.llm.md
      - docs/reference/coopml.torch.md
      - docs/reference/coopml.dask.md
  - Work on coopml:
      - docs/contributing.md
      - docs/architecture.md
