# The patterns of spelled questions. They are model-written, and name no relation.
#
# A step leads from x to what is asked for. A pattern is used only if the relation has words for all its fields.
#   n, ns    what the far end is of x: "director". ns may be plural.
#   b        what x is of the far end.
#   k, own   the far end's kind, and x's.
#   kind_word  "kind" or "type", if that is what the far end is of x.
#   wh       "who", "what" or "which films", as suits the far end. adverb is "when" or "where".
#   v_*      a verb whose subject is x. w_* is one whose subject is the far end.
#            aux and rest are "did" and "work for", or "was" and "born in". bare is rest without its preposition,
#            prep. finite is "worked for", and reduced is "working for" or "born in".
# [a|b] is a choice.

nouns:
  - "the {ns} [of|of|of|of|for|in] {x}"
  - "the {ns} of {x}"
  - "{ns} [of|of|in|for|on] {x}"
  - "{x} 's {ns}"
  - "{x}'s {ns}"
verbs:
  - "[the |]{k} [that |which |]{x} {v_finite}"
  - "[the |]{k} [that|which|who] {w_finite} {x}"
  - "[the |]{k} {w_reduced} {x}"
  - "[the |]{k} {w_reduced} {x}"
  - "[the |]{k} {w_reduced} {x}"
clauses:
  - "[the |]{x} {ns}"
  - "[the |]{x} {v_past} {k}"
  - "the {ns} [that|who|] {w_finite} {x}"
  - "[the |]{k} whose {b} {is} {x}"
  - "[the |]{k} [with|that have|having] {x} as [the |their |a |]{b}"
  - "[the |]{k} [that |]{x} {is} [the|a] {b} [of|for]"
  - "[the |]{k} [with|for|of|from|by|in] [the |]{b} {x}"

# These leave the relation to be guessed.
vague:
  - "[the |]{x} {k}"
  - "{x}['s| 's] {k}"
  - "[the |]{k} [of|by|from|in|with|for|at|under] {x}"

# A step and its reverse. The fields are those of the first step.
siblings:
  - "[the |the other |other |]{own} [that|which|who] [share|shares|shared] [the |a |the same ||]{ns} with {x}"
  - "[the |other |]{own} [with|that have|having|from|by|of] the same {ns} [as|as|of|with] {x}"
  - "[the |other |]{own} [that have|with] [a |]{ns} in common with {x}"
  - "[the |]{own} whose {ns} also {w_finite} {x}"
  - "[the |]{own} whose {ns} {is} [also|the same as] [the {ns}|that] of {x}"
  - "[the |other |]{own} [that|who] {v_finite} the same {k} as {x}"
  - "[the |]{own} {v_reduced} the same {k} as {x}"
  - "[the |]{own} [that|who] {v_bare_finite} [together with|with|alongside] {x}"
  - "[the |][co-|fellow ]{b} of {x}"
  - "{x} 's [co-|fellow ]{b}"

sibling_questions:
  - "{wh_own} [share|shares|shared|have|has] the same {ns} [as|with|of] {x}"
  - "{wh_own} [else |]{v_bare_finite} [together with|with|alongside] {x}"
  - "{x} {v_bare_finite} [together with|with|alongside] {wh_own}"
  - "{x} [co-|]{v_finite} {k} [together |]with {wh_own}"
  - "{wh_own} [co-|]{v_finite} {k} [together |]with {x}"
  - "the {ns} of {x} also {w_finite} {wh_own}"
  - "the {ns} of {x} {is} also the {ns} of {wh_own}"
  - "[what else|which other {own}|what other {own}] {w_aux} the {ns} of {x} {w_rest}"
  - "{x} [has|shares] the same {ns} [as|with] {wh_own}"

# p is the phrase of the whole path.
around_phrase:
  - "[what|{wh_alone}] {is} {p}"
  - "[what|{wh_alone}] {is} {p}"
  - "[what|{wh_alone}]['s| is the name of| are the names of| is listed as| is known as] {p}"
  - "[name|list|show|find|give me|tell me|show me|list all|identify|i want|can you name|do you know] {p}"
  - "{p}"
  - "{p} {is} [what|{wh_alone}]"
  - "[what is the number of|count] {p}"

questions:
  - "{wh} {w_finite} {x}"
  - "{wh} {w_finite} {x}"
  - "[name|what is|what's|give me] [a|one|an example of a] {k} [that {w_finite}|{w_reduced}] {x}"
  - "{wh} {v_aux} {x} {v_rest}"
  - "{wh} {v_aux} {x} {v_rest}"
  - "{v_prep} {wh} {v_aux} {x} {v_bare}"
  - "{adverb} {v_aux} {x} {v_bare}"
  - "{adverb} {v_aux} {x} {v_bare}"
  - "{x} {v_finite} {wh}"
  - "{x} {v_finite} [what|{wh}]"
  - "[what|which] {ns} {is} {x}"
  - "[what|which] {kind_word} of {own} {is} {x}"
  - "[what|which] {ns} {is} {x}[| in| of| from| under]"
  - "[what|which] {ns} [does|do|did] {x} [have|belong to|get|come under]"
  - "[what|which] [kind of|type of|sort of] {ns} [{is} {x}|does {x} have]"
  - "[what|which] {ns} {v_aux} {x} {v_rest}"
  - "[what|which] {ns} {w_finite} {x}"
  - "[in|of|from|under] [what|which] {ns} {is} {x}"
  - "{x} [has|had|is in|is of|is|have] [what|which] {ns}"
  - "{x} {is} [the|a] {b} [of|for|in|on] {wh}"
  - "{wh} {is} {x} [the|a] {b} [of|for|in|on]"
  - "{wh} [has|have|had] {x} as [the|a|their] {b}"
  - "{wh} [has|have|{is} in|{is} of] the {b} {x}"
  - "{is} {x} [a |]{example} or [a |]{other}"
  - "{is} the {ns} of {x} {example} or {other}"

# x is a class, such as a colour or a trade, and its members are asked for.
members:
  - "[name|give me|what is an example of|what's the name of|what is|who is|show me] [a|an|one] {x}[| {k}| {k}]"
  - "[name|list|what are|give me] [some|all|the|examples of] {x}[| {k}]"
  - "{wh} {is} [a |an |]{x}"
  - "[name|what is|what's] [a|an] {k} [that is|in|of|from|by|with] {x}"

# A condition c on a noun. The fields are those of the step from c.
after_noun:
  - "[that|which|who] {w_finite} {x}"
  - "{w_reduced} {x}"
  - "{w_reduced} {x}"
  - "[that |]{x} {v_finite}"
  - "[whose {b} is {x}|with {x} as {b}|with {b} {x}]"
  - "[of|from|in|with|by|at] {x}"
  - "[of|from|in|with|by|at] {x}"
after_question:
  - "[and|and also|that|which also] {w_finite} {x}"
  - "[and |]{w_reduced} {x}"
  - "[of|from|in|with|by|at|and] {x}"

# Words that change nothing.
adjectives: [main, primary, exact, actual, known, official, usual, listed, famous, notable, different, various, real,
  particular, current, original, specific, well-known, principal, popular, full, given]
openings: [please, "so,", "tell me", "do you know", "i wonder", "hey,", "can you tell me", "question:", "and", "ok"]
closings: [please, exactly, again, anyway, originally, "in the graph", "according to the data", "if you know", really]
kinds: [thing, one, item, entity, work, person, place, group, object, product, name, entry, record, title, member]

# What cannot be answered. q is a question that can be, and p its phrase. A pattern with no q or p modifies a noun.
ranking:
  - "{superlative}"
  - "{superlative}"
  - "{superlative}"
  - "{superlative}"
  - "{q} [with|that has|having] the {superlative} {noun}"
  - "[which|who] of {p} [is the {superlative}|has the {superlative} {noun}|came first|came last]"
  - "{q} [first|last|most often|the most|the least|most recently]"
  - "[rank|sort|order] {p} by {noun}"
  - "[what|which] {noun} [has|contains|is in|is near] the {superlative} {noun}[| in {x}| of {x}]"
  - "what is the {superlative} {noun} [in|of|by|with] {x}"
  - "[what|which] {noun} [in {x} |]is the {superlative}"
comparing:
  - "{q} [that is |that are |with a {noun} |with {noun} |]{comparative} than [{other}|{number}]"
  - "{q} [before|after|since|until|between {number} and] {number}"
  - "{q} [with|having] [more than|fewer than|less than|over|under|at least|at most] {number} {noun}"
  - "[which|who] [is|was] {comparative}[,|] [{x} or {other}|{other} or {x}]"
  - "[is|was] {p} {comparative} than {other}"
  - "[what|which] {noun} [is|are|have {noun}] {comparative} than {p}"
  - "[compare {p} with|what is the difference between {p} and] {other}"
negating:
  - "{wh} {v_aux} {x} [not|never] {v_rest}"
  - "{wh} {v_aux}n't {x} {v_rest}"
  - "{wh} {w_aux}[ not|n't| never] {w_rest} {x}"
  - "[what|which] {k} [are not|is not|aren't|isn't] {p}"
  - "[what|which] {k} [do not|don't|does not] have {x} as {b}"
  - "[name|list|what are] the {k} [not {w_reduced}|without|with no|that never {w_finite}] {x}"
  - "{q} [except|other than|excluding|but not|apart from|not counting|and not] {other}"
  - "{q} [without|that have no|with no|that are not|not in] [{noun}|{other}]"
yes or no:
  - "{v_aux} {x} [ever |]{v_rest} {example}"
  - "{w_aux} {example} {w_rest} {x}"
  - "{is} {example} [one of |]{p}"
  - "{is} {p} {example}"
  - "is it true that {x} {v_finite} {example}"
arithmetic:
  - "[total|average|combined|mean|median|summed]"
  - "what is the [total|average|combined|mean|sum of the] {noun} of [all |]{p}"
  - "what [percentage|share|fraction] of {p} [is|are] {other}"

superlatives: [largest, biggest, smallest, longest, shortest, highest, lowest, tallest, oldest, youngest, newest,
  latest, earliest, first, last, best, worst, most, least, fewest, greatest, cheapest, fastest, heaviest, nearest, top,
  most recent, most popular, most expensive, most common, least common, most populous, second largest, top 5, maximum,
  minimum]
comparatives: [larger, bigger, smaller, longer, shorter, higher, lower, taller, older, younger, newer, earlier, later,
  better, worse, more, less, greater, cheaper, faster, heavier, more popular, more expensive]
