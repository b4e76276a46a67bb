"""Files: finding them, fingerprinting them, and the manifests that describe artifacts."""
