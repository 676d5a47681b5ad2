"""Imported by the process that local workers are forked from, if the job seems to tell languages apart.

That process is idle while the driver plans the job, and the workers share the memory of what it has loaded.
"""

from contextlib import suppress

from etl.text.characters import character_kinds
from etl.text.web.built_in_languages import built_in_model

character_kinds()
with suppress(ImportError, OSError):  # a worker that needs the model then meets the same error, and reports it
    built_in_model()
