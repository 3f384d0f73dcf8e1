# Behaviour cloning, scored on Pendulum: add --from and a file of an expert's episodes; 30 seconds
env: {id: Pendulum-v1}
model: {kind: none}
policy: {kind: imitation, imitation: {teacher: logged}}
