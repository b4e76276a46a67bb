# What a step can import in the stock images, beside the standard library. A test holds this to the built images.
base: [PIL, annotated_types, awswrangler, azure, boto3, botocore, cachetools, certifi, cffi, chardet, charset_normalizer,
  click, cloudpickle, cronsim, cryptography, dateutil, fastexcel, google, headrace, idna, isodate, jinja2, jmespath, jwt,
  kubernetes, markdown_it, markupsafe, mdurl, mlflow, msal, msal_extensions, numpy, oauthlib, openpyxl, packaging,
  pandas, polars, psycopg, pyarrow, pyasn1, pyasn1_modules, pycocotools, pycparser, pydantic, pydantic_core, pygments,
  pymysql, requests, requests_oauthlib, rich, s3transfer, six, soundfile, soxr, sqlalchemy, sqlglot, typing_extensions,
  typing_inspection, tzdata, urllib3, websocket, xxhash, yaml]
# The cpu and gpu images add these.
tensorflow: [absl, astunparse, flatbuffers, gast, grpc, h5py, httptools, joblib, keras, lightgbm, ml_dtypes, namex,
  narwhals, onnxruntime, opt_einsum, optree, optuna, pasta, prometheus_client, scipy, setuptools, sklearn, skops,
  starlette, tensorflow, termcolor, uvicorn, uvloop, wheel, wrapt]
