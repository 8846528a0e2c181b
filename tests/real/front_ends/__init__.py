"""vLLM's and SGLang's own API servers, with a scripted model in place of the engine, so that they need no GPU.

Routes, validation, chat templates, grammars, stopping, detokenizing, and tool and reasoning parsers are the makers'.
Only the choice of each token is ours. This package runs in the environment that the recipe `front-ends` installs.
"""
