"""This package is the language server, `autograd-lint --lsp`. It needs pygls, which the `lsp` extra installs."""
