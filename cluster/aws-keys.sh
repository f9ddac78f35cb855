# Sourced on the head before Ray starts: takes whichever keys Parameter Store has into this shell's environment.
for name in HF_TOKEN OPENAI_API_KEY ANTHROPIC_API_KEY; do
  if value=$(aws ssm get-parameter --name "/woc-ray/$name" --with-decryption --query Parameter.Value --output text); then
    export "$name=$value"
  else
    echo "No $name for this cluster." >&2
  fi
done
unset name value
