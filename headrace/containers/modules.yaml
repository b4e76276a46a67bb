# What a step can import in the stock images, beside the standard library. A test holds this to the built images.
base: [PIL, annotated_types, azure, boto3, botocore, certifi, cffi, charset_normalizer, click, cloudpickle, cronsim,
  cryptography, dateutil, fastexcel, google, headrace, idna, isodate, jinja2, jmespath, jwt, kubernetes, markdown_it, sqlglot,
  markupsafe, mdurl, msal, msal_extensions, numpy, oauthlib, polars, pyarrow, pyasn1, pyasn1_modules, pycparser,
  pydantic, pydantic_core, pygments, requests, requests_oauthlib, rich, s3transfer, six, typing_extensions,
  typing_inspection, tzdata, urllib3, websocket, xxhash, yaml]
# The cpu and gpu images add these.
tensorflow: [absl, astunparse, flatbuffers, gast, grpc, h5py, keras, ml_dtypes, namex, opt_einsum, optree, packaging,
  joblib, narwhals, onnxruntime, pandas, pasta, scipy, setuptools, sklearn, skops, tensorflow, termcolor, wheel, wrapt]
