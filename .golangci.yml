version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, unconvert, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
