"""Teachers and judges behind vLLM, SGLang, llama.cpp or an OpenAI-style API.

`Server` and `Judge` make the requests, and need urllib3. The functions only read replies.
"""

from ._http import ServerError
from ._judge import Judge
from ._judge_replies import openai_judge, sglang_judge, vllm_judge
from ._server import Server
from ._teacher_replies import TeacherScores, openai_teacher, sglang_teacher, vllm_teacher

__all__ = [
    "Judge",
    "Server",
    "ServerError",
    "TeacherScores",
    "openai_judge",
    "openai_teacher",
    "sglang_judge",
    "sglang_teacher",
    "vllm_judge",
    "vllm_teacher",
]
