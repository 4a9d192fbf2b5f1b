prompt:
  system_message: |
    # Schedule a workshop

    120 jobs go to 6 unlike machines. Changing between families of jobs takes time, a machine slows as it wears until
    it is cleaned, power costs more in peak hours, late jobs are fined, and a job can be sent out at a price.
    workshop.py defines the instance and the cost. The score is the cost of a simple rule's plan over the cost of yours.

    Change `solve` in initial_program.py. It must return within 1.5 CPU seconds on one core, or the result is invalid.
    Watch `time.process_time()`, as the machine's speed varies. Use numpy and the standard library alone: no compiled
    code, other processes or stored plans. The final answer is measured again on new instances of the same kind.

    The machine is shared. Keep any trial of your own under 10 CPU seconds, and start no background job.
