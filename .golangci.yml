version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, noctx, nolintlint, unconvert, unparam, usetesting]
  settings:
    errcheck:
      # What is written is closed through renameio or a checked Close; these cannot lose data.
      exclude-functions: [(*github.com/google/renameio/v2.PendingFile).Cleanup, golang.org/x/sys/unix.Close]
    misspell:
      locale: UK
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # The test binary's own timeout ends these.
      - {path: _test\.go, linters: [noctx]}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
