"""The words in which servers write errors. None of them says anything about a person or a business."""

PLAIN_WORDS = frozenset(
    """
    a about above accept accepted access account after again against all allocate allowed already also an and
    another answer answers any api are argument arguments array as asked assistant at attempt auth authentication
    authorization available backend bad balance batch be because been before begin being below between billing block
    blocked blocks body bool boolean both broke buffer busy but by byte bytes cache call called calling calls can
    cancelled cannot capacity character characters chat check choice choices chunk client closed code completed
    completion completions concurrent configured connect connection contact contain contains content context
    continue could count counts credit cuda current currently cut data deadline decode decoding deployment
    deployments description detail details developer did do document documents does down dropped due during each
    either embedding embeddings empty enabled encountered end ended endpoint ends engine enough enum error errors
    event events exceed exceeded exceeding exceeds exception exhausted exist expect expected expecting expired extra
    fail failed failure false fewer field fields filter filtered finish first fit float for forbidden format found
    from full function further gateway generate generated generating generation get given got gpu grammar greater
    group had has have header healthy here hosted hour however http id if image images in incomplete incorrect
    increase increasing index inference input inputs instead insufficient int integer internal into invalid is it
    item items its json key kv large larger last later least left len length less level like limit limited limits
    line list litellm llama loaded loading long longer lower malformed many max maximum may memory message messages
    min minimum minute mismatch missing model models moderation more most must n name needs new no none nor not null
    number object occurred of off ok ollama on one only open openai option or other out output outputs over
    overloaded parameter parameters parse parser parsing part payload per permission permitted please policy pos
    position private problem process processing prompt prompts properties property provided proxy queue quota raised
    range rate reached read reason reasoning received redacted reduce refused rejected replies reply request
    requested requests require required requires reset resource response result resulted results retry returned role
    roles route runtime s safety same schema second seconds see sent sequence server service set shape should size
    slot slots small so some start status stop str stream streamed streaming string structured such support
    supported system t temperature template temporarily tensor terminated text than that the then there these this
    though time timed timeout to token tokenize tokenizer tokens too tool tools top total triggered true truncated
    try trying turn type unable unauthorized unavailable under unexpected unexpectedly unknown unprocessable
    unrecognized unsupported up upstream url usage use used user using valid validation value values violates vllm
    wait was were when where which while white whole will window with within without would wrong you your
    """.split()  # noqa: SIM905 (as a list it would take a line for each word)
)
