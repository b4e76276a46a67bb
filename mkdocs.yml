site_name: Headrace
site_dir: build/site
use_directory_urls: false
hooks: [docs/site_pages.py]
theme:
  name: material
  font: false # so that the site fetches nothing
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: ignore
  unrecognized_links: warn
  anchors: warn
