-- Adds to HAProxy the two things that haproxy.cfg cannot say: patient refusals, and token counts.

-- A refusal waits for the whole request. If HAProxy hung up on a client that is still sending a
-- long prompt, the client would see a broken connection and never learn the reason.
local function refusal(name, status, kind, message, headers)
    core.register_service(name, "http", function(applet)
        repeat
            local piece = applet:receive(65536)
        until not piece or piece == ""
        local text = message:format(applet:get_var("txn.rate"))
        local body = ('{"error":{"type":"%s","message":"%s"}}'):format(kind, text)
        applet:set_status(status)
        applet:add_header("Content-Type", "application/json")
        applet:add_header("Content-Length", #body)
        for header, value in pairs(headers) do
            applet:add_header(header, value)
        end
        applet:start_response()
        applet:send(body)
    end)
end

refusal("unknown_key", 401, "invalid_authentication_error",
    "This key is unknown or revoked. Ask the operator for a new one.",
    { ["WWW-Authenticate"] = "Bearer" })
refusal("over_rate", 429, "rate_limit_reached_error",
    "This key has reached its rate limit of %s requests per minute.", { ["Retry-After"] = "5" })
refusal("server_down", 503, "server_error", "The server behind the proxy is unavailable.", {})

-- This filter notes a reply's token counts for the log. Each piece is passed on as it comes.
local TAIL_BYTES = 4096
-- Quotes in the model's own text are escaped, so that text cannot match.
local FIELDS = {
    ["txn.input"] = '.*[^\\]"prompt_tokens":%s*(%d+)',
    ["txn.cached"] = '.*[^\\]"cached_tokens":%s*(%d+)',
    ["txn.output"] = '.*[^\\]"completion_tokens":%s*(%d+)',
}

local Counter = { id = "count_tokens", flags = filter.FLT_CFG_FL_HTX }
Counter.__index = Counter

function Counter:new()
    return setmetatable({ tail = "" }, Counter)
end

function Counter:start_analyze(txn, channel)
    if channel:is_resp() then
        filter.register_data_filter(self, channel)
    end
end

-- A client may hang up as soon as it has the counts, so they are not left until the reply's end.
function Counter:http_payload(txn, message)
    self.tail = self.tail:sub(-TAIL_BYTES) .. (message:body() or "")
    if self.tail:find('"prompt_tokens"', 1, true) then
        for variable, pattern in pairs(FIELDS) do
            local count = self.tail:match("^" .. pattern)
            if count then
                txn:set_var(variable, count)
            end
        end
    end
end

core.register_filter("count_tokens", Counter, function(counter)
    return counter
end)
