"""Why a machine cannot isolate, and what would mend it."""
