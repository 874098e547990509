"""From many records to a judgement: one learner's progress, what to drill next, exams, and a class's report."""
