"""Label configs in the forms that teams write."""

IMAGE = '<Image name="photo" value="$url"/>'
LABELS = '<Label value="red"/><Label value="blue"/>'


def view(*tags):
    return f"<View>{IMAGE}{''.join(tags)}</View>"


def combined(tool, labels=LABELS):
    return view(f'<{tool}Labels name="tag" toName="photo">{labels}</{tool}Labels>')


def beside(tool, labels=LABELS):
    return view(f'<{tool} name="tag" toName="photo"/><Labels name="kind" toName="photo">{labels}</Labels>')


# The layouts of the configs that Label Studio's SAM and SAM 2 example backends ask for.
SAM = f"""<View>
  <Style>.column {{ flex: 1; }}</Style>
  <View className="row">
    <View className="column"><BrushLabels name="tag" toName="image">{LABELS}</BrushLabels></View>
    <View className="column"><KeyPointLabels name="tag2" toName="image" smart="true">{LABELS}</KeyPointLabels></View>
    <View className="column"><RectangleLabels name="tag3" toName="image" smart="true">{LABELS}</RectangleLabels></View>
  </View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
</View>"""

SAM_SMART_LABELS = SAM.replace(' smart="true"', "").replace("<Label ", '<Label smart="true" showInline="true" ')

SAM_SIGNED_ALIASES = """<View>
  <Image name="image" value="$image"/>
  <BrushLabels name="brush" toName="image">
    <Label value="1" alias="1_brush"/><Label value="2" alias="2_brush"/>
  </BrushLabels>
  <KeypointLabels name="tag2" toName="image">
    <Label value="(+1)" alias="1"/><Label value="(-1)" alias="-1"/>
    <Label value="(+2)" alias="2"/><Label value="(-2)" alias="-2"/>
  </KeypointLabels>
  <RectangleLabels name="tag4" toName="image">
    <Label value="[1]" alias="1"/><Label value="[2]" alias="2"/>
  </RectangleLabels>
</View>"""


def old_template(labels, control):
    """The first release's templates, which projects still have."""
    smart = "" if control == "rectangle" else ' smart="false"'
    return f"""<View>
  <Labels name="label" toName="image">{"".join(f'<Label value="{label}"/>' for label in labels)}</Labels>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <{control.title()} name="{control}" toName="image"{smart}/>
  <KeyPoint name="click" toName="image" smartOnly="true"/>
  {'<Rectangle name="box" toName="image" smartOnly="true"/>' if smart else ""}
  <TextArea name="why" toName="image" perRegion="true" placeholder="Why did you change this region? (optional)"/>
  <TextArea name="insightseg" toName="image" maxSubmissions="0"/>
</View>"""
