fairshard replay - --replies --state cluster-state <<'END'
{"op":"add_agent","agent":"n1","resources":"cpus:64;gpu:{g0,g1}"}
{"op":"add_framework","framework":"vision"}
{"op":"request","framework":"vision","request":"train","resources":"gpu:2"}
{"op":"place"}
{"op":"finish","framework":"vision","task":"train.7"}
{"op":"remove_agent","agent":"n1"}
END
